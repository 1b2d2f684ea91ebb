// Puts the page together, under the sentences that are already there.

function drawPage() {
    const timeline = new Timeline();
    document.body.append(html("main", {}, timeline.node, pathCard(timeline), tasksCard(),
        idleCard(), balanceCard(), trafficCard(), hidingCard(), memoryCard(), rooflineCard()));
    for (const finding of document.querySelectorAll(".finding[data-start]")) {
        const {start, end} = finding.dataset;
        finding.firstChild.append(" ", showButton(timeline, "Show", [Number(start), Number(end)]));
    }
}

if (labels.length) drawPage();
