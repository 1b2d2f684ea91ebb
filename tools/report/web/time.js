// Where the time went: along the critical path, by task, by cause of idleness, and by rank.

const showButton = (timeline, text, [start, end]) =>
    html("button", {class: "link", onclick: () => timeline.reveal(start, end)}, text);

// The accounts of all ranks, added up by label and cause.
function pathParts() {
    const parts = new Map();
    for (const account of data.accounts.filter(each => each.onPath > 0)) {
        const step = describeStep(account.cause, data.labels[account.label]);
        const key = JSON.stringify([account.cause, step.name, step.place]);
        if (!parts.has(key)) parts.set(key, {...step, cause: account.cause, accounts: []});
        parts.get(key).accounts.push(account);
    }
    for (const part of parts.values()) part.value = sum(part.accounts, account => account.onPath);
    return [...parts.values()].sort((x, y) => y.value - x.value);
}

function pathCard(timeline) {
    const parts = pathParts();
    const byCause = CAUSES.map(
        (cause, c) => ({...cause, value: sum(parts, part => part.cause === c ? part.value : 0)}));
    const ranksOf = accounts => new Set(accounts.map(account => account.rank));
    const ranks = ranksOf(parts.flatMap(part => part.accounts)).size;
    const length = ({longest}) => longest[1] - longest[0];
    const [inTasks, inTransfers] = byCause.map(cause => inPercent(cause.value / data.length));
    return card("path", "Critical path",
        `It is ${inTasks} tasks and ${inTransfers} transfers, and touches ${
            counted(ranks, "rank")}.`,
        stack([...parts.filter(part => part.cause === BY_TASK), ...byCause.slice(1)]),
        table(["", "Where", "Steps", "Time", "Share", "Longest"], parts, part => {
            const where = [...ranksOf(part.accounts)];
            const longest = part.accounts.reduce((x, y) => length(y) > length(x) ? y : x);
            return [
                named(part), where.length > 1 ? counted(where.length, "rank") : `rank ${where[0]}`,
                inDigits(sum(part.accounts, account => account.steps)), inTime(part.value),
                inPercent(part.value / data.length),
                showButton(timeline, inTime(length(longest)), longest.longest)
            ];
        }));
}

function tasksCard() {
    const total = sum(tasks, task => task.time);
    const title = "Time by task";
    if (!total) return card("tasks", title, "No task ran.");
    return card("tasks", title,
        `${counted(sum(tasks, task => task.points), "point")} took ${inTime(total)} in all.`,
        stack(tasks.slice(0, MOST_ROWS).map(task => ({...task, value: task.time}))),
        table(["", "Points", "Each", "Longest", "Time", "Share"], tasks,
            task => [named({...task, place: placeOf(task)}), inDigits(task.points),
                inTime(task.time / (task.points || 1)), inTime(task.longest), inTime(task.time),
                inPercent(task.time / total)]),
        tasks.some(task => task.points > task.slices) &&
            footnote("Short points run in batches. The longest is of a batch."),
        tasks.some(task => task.estimated) &&
            footnote("Times within a CUDA graph are estimates: it was timed as a whole."));
}

// A rank's `lost` has an entry for each cause, and then one for other ranks' tasks.
const IDLE_CAUSES = [
    {name: "Waiting for this rank's tasks", colour: "#8fb4e6"},
    ...CAUSES.slice(1),
    {name: "Waiting for another rank's tasks", colour: "#a58be0"},
];

function idleCard() {
    const capacity = data.length * sum(data.ranks, rank => rank.processors);
    const causes =
        IDLE_CAUSES.map((cause, c) => ({...cause, c, value: sum(data.ranks, rank => rank.lost[c])}))
            .filter(cause => cause.value > 0)
            .sort((x, y) => y.value - x.value);
    const shareOf = ({lost, processors}, c) => lost[c] / (processors * data.length);
    const partsOf = rank =>
        causes.map(cause => ({...cause, value: shareOf(data.ranks[rank], cause.c)}));
    const idle = inPercent(sum(causes, cause => cause.value) / capacity);
    return card("idle", "Idle time by cause",
        `For ${idle} of their time, ${processorName}s ran no task.`,
        data.ranks.length > 1 && columnsByRank("Idle time of each rank", 140, partsOf, inPercent),
        table(["", "", "Time", "Share"], causes,
            cause => [named(cause), meter(cause.value / causes[0].value, cause.colour),
                inTime(cause.value), inPercent(cause.value / capacity)]));
}

function balanceCard() {
    const title = "Balance between ranks";
    const loads = data.ranks.map(() => new Array(OTHER_TASKS + 1).fill(0));
    for (const {label, rank, time} of data.accounts) {
        const {processors, onGpu} = data.ranks[rank];
        const task = data.labels[label];
        if (time && processors && task.detail === (onGpu ? "GPU" : ""))
            loads[rank][task.colour] += time / processors;
    }
    const totals = loads.map((load, rank) => ({rank, time: sum(load, time => time)}))
                       .filter(({rank}) => data.ranks[rank].processors)
                       .sort((x, y) => y.time - x.time);
    const mean = sum(totals, total => total.time) / totals.length;
    if (!mean) return card("balance", title, `No task ran on a ${processorName}.`);
    const [most, least] = [totals[0], totals.at(-1)];
    const partsOf = rank => taskParts.map(part => ({...part, value: loads[rank][part.colour]}));
    const times = ({time}) => (time / mean).toFixed(2);
    const lead = `Rank ${most.rank} has most work, ${times(most)} times the mean. ` +
        `Rank ${least.rank} has least, ${times(least)} times.`;
    return card("balance", title, totals.length === 1 ? "There is one rank." : lead,
        columnsByRank(title, 240, partsOf, inTime, mean), legend(taskParts),
        footnote(`Time in tasks, for each ${processorName}. The line is the mean.`));
}
