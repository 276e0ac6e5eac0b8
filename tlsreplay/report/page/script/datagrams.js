// The datagrams that carry the chosen message, each a bar with a box for every record or packet.

const MOST_DATAGRAM_ROWS = 4; // more scroll

// For each side: where its datagrams start and end in its stream, their numbers and their records.
const datagrams = Object.fromEntries(Object.entries(data.flows).map(([sender, flows]) => [
  sender,
  flows.map(([start, number], index) => (
    { start, end: flows[index + 1]?.[0] ?? streams[sender].length, number, records: [] }
  )),
]));
for (const record of data.hasDatagrams ? records : []) {
  const sent = datagrams[data.messages[record.pieces[0].message].sender];
  record.datagram = sent[lastUpTo(sent, ({ start }) => start, record.start)];
  record.datagram.records.push(record);
}

const datagramsOf = (index) => [...new Set(recordsOf(index).flatMap((record) => record.datagram ?? []))];

class Datagrams {
  constructor(box, choose) {
    this.box = box;
    this.rows = new Rows(box, (index) => this.row(this.shown[index]), () => {});
    onClick(box, choose);
  }

  show({ message }) {
    if (message !== this.message) {
      Object.assign(this, { message, shown: datagramsOf(message.index) });
      this.box.hidden = !this.shown.length;
      this.box.style.height = `${Math.min(this.shown.length, MOST_DATAGRAM_ROWS) * this.rows.height + 1}px`;
      this.rows.reset(this.shown.length);
    }
    this.rows.draw();
  }

  row({ start, end, number, records }) {
    const bar = element("div", "bar");
    let at = start;
    const add = (box, until) => {
      box.style.flexGrow = until - at;
      at = until;
      bar.append(box);
    };
    for (const record of records.toSorted((a, b) => a.start - b.start)) {
      if (record.start > at) add(element("span", ""), record.start);
      add(this.recordBox(record), record.end);
    }
    if (end > at) add(element("span", ""), end);
    const words = `Datagram ${number}: ${counted(end - start, "byte")}`;
    return element("div", "datagram", element("small", "", words), bar);
  }

  recordBox({ start, end, pieces }) {
    const held = [...new Set(pieces.map((piece) => piece.message))];
    const names = held.map((index) => data.messages[index].name).join(", ");
    const isOwn = held.includes(this.message.index);
    const box = element("button", isOwn ? "on" : "", names);
    box.dataset.at = isOwn ? this.message.index : held[0];
    return Object.assign(box, { title: `${names}: ${counted(end - start, "byte")}`, tabIndex: -1 });
  }
}
