// The pane of messages, each an arrow between the client and the server.

class Sequence {
  constructor(box, choose) {
    this.box = box;
    this.rows = new Rows(box, rung, (row, index) => (row.ariaSelected = index === this.chosen));
    this.rows.reset(data.messages.length);
    onClick(box, choose);
    onMoveKeys(box, () => ({ at: this.chosen, count: this.rows.count, page: this.rows.page }), choose);
  }

  show({ message }) {
    this.chosen = message.index;
    this.rows.reveal(this.chosen);
    this.rows.draw();
    this.box.setAttribute("aria-activedescendant", `option-${this.chosen}`);
  }
}

function rung(index) {
  const { sender, name, caption, epoch, hidden, original } = data.messages[index];
  const again = original === undefined ? "" : `↻ line ${data.messages[original].line}, `;
  const words = element("div", "", element("b", "", name), element("small", "", again + caption));
  const row = element("div", `rung ${sender}`, words);
  row.classList.toggle("sealed", epoch !== null);
  row.classList.toggle("hidden", hidden);
  row.title = `${name} from the ${sender}${epoch ? ", encrypted" : ""}\n${caption}`.trim();
  const [finding] = findingsByMessage.get(index) ?? [];
  if (finding) row.append(element("i", finding.level, MARKS[finding.level]));
  if (data.hasDatagrams) markDatagrams(row, index);
  row.dataset.at = index;
  const position = { ariaPosInSet: index + 1, ariaSetSize: data.messages.length };
  return Object.assign(row, { id: `option-${index}`, role: "option", ...position });
}

// A line parts the messages that share no datagram, and numbers the datagrams below it.
function markDatagrams(row, index) {
  const numbers = (at) => datagramsOf(at).map(({ number }) => number);
  const [own, before] = [numbers(index), new Set(index ? numbers(index - 1) : [])];
  const added = own.filter((number) => !before.has(number));
  row.classList.toggle("starts-datagram", added.length === own.length);
  const label = own.length > 3 ? [own[0], "⋮", own.at(-1)] : own;
  if (added.length) row.append(element("span", "datagram-numbers", label.join("\n")));
}
