// Searches every message, drawn or not: names, values, and bytes given as text or as hex.
// A match is a field (`trail`: its index at each level of the tree) or `size` bytes at an offset.
// It ignores case, and finds nothing that is split between two messages, or records on the wire.

const MOST_MATCHES = 10_000;
const SHORTEST_TEXT = 3; // anything shorter turns up in every key and signature by chance

// For each message, from the first search on: its bytes, and all the words of its tree.
const searchable = [];

const wordsOf = ([name, value, , , inner]) => `${name}\n${value}\n${inner.map(wordsOf).join("")}`;

function searchableAt(index) {
  return (searchable[index] ??= {
    plain: atob(data.messages[index].bytes),
    allWords: topFields(index, 0).map(({ field }) => wordsOf(field)).join(""),
  });
}

const inPattern = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

// What to look for. `text` and `bytes` are null where the query cannot be read that way.
function patterns(query) {
  const utf8 = String.fromCharCode(...new TextEncoder().encode(query));
  const digits = query.replace(/0x|[\s:,]/gi, "");
  const isHex = /^([0-9a-f]{2}){2,}$/i.test(digits);
  return {
    words: new RegExp(inPattern(query), "i"),
    exactly: new RegExp(`^${inPattern(query)}$`, "i"),
    text: utf8.length >= SHORTEST_TEXT ? new RegExp(inPattern(utf8), "gi") : null,
    bytes: isHex ? new RegExp(digits.replace(/../g, "\\x$&"), "g") : null,
  };
}

function occurrences(bytes, pattern) {
  const found = [];
  if (!pattern) return found;
  pattern.lastIndex = 0;
  for (let match; found.length <= MOST_MATCHES && (match = pattern.exec(bytes)); ) {
    found.push({ at: match.index, size: match[0].length });
  }
  return found;
}

function matchesIn(index, { words, exactly, text, bytes }) {
  const { plain, allWords } = searchableAt(index);
  const inBytes = [...occurrences(plain, text), ...occurrences(plain, bytes)]
    .map(({ at, size }) => ({ plain: at, size, order: at }));
  const matches = [];
  const trail = [];
  const visit = ([name, value, start, end, inner, form, size], position) => {
    trail.push(position);
    const isOwn = trail[0] === 0;
    const isInValue = inner.length === 0 && words.test(value); // a list's only repeats its items
    // If the same words are found among the field's bytes, that match stands for both.
    const same = isInValue && isOwn && form && inBytes.find((match) => holds([start, end], match.plain));
    if (same) same.isExact = same.size === size;
    if ((isInValue && !same) || words.test(name)) {
      const isExact = exactly.test(name) || exactly.test(value);
      matches.push({ trail: [...trail], isExact, order: isOwn ? start : plain.length });
    }
    inner.forEach(visit);
    trail.pop();
  };
  if (words.test(allWords)) topFields(index, plain.length).map(({ field }) => field).forEach(visit);
  const ordered = [...matches, ...inBytes].sort((a, b) => a.order - b.order);
  return bytes ? [...ordered, ...matchesOnWire(index, bytes)] : ordered;
}

// In the records that begin with this message: those that a search of the messages cannot find.
function matchesOnWire(index, bytes) {
  const { sender, epoch, hidden } = data.messages[index];
  const isDecrypted = epoch !== null && !hidden;
  const begun = recordsOf(index).filter(({ pieces }) => pieces[0].message === index);
  return begun.flatMap(({ start, end, pieces }) => (
    occurrences(streams[sender].slice(start, end), bytes)
      .map(({ at, size }) => ({ wire: start + at, size }))
      .filter(({ wire, size }) => isDecrypted || !pieces.some((piece) => (
        holds(piece.wire, wire) && holds(piece.wire, wire + size - 1)
      )))
  ));
}

// In the order of the conversation. If there are too many, one more than MOST_MATCHES.
function search(query) {
  const wanted = patterns(query);
  const matches = [];
  for (let message = 0; message < data.messages.length; message++) {
    for (const match of matchesIn(message, wanted)) {
      if (matches.push({ message, ...match }) > MOST_MATCHES) return matches;
    }
  }
  return matches;
}

class SearchBox {
  constructor(go) {
    Object.assign(this, { go, matches: [], input: byId("search") });
    this.input.addEventListener("input", () => this.run());
    this.input.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.move(this.at + (event.shiftKey ? -1 : 1));
      else if (event.key === "Escape") byId("fields").focus();
      else return;
      event.preventDefault();
    });
    byId("previous").addEventListener("click", () => this.move(this.at - 1));
    byId("next").addEventListener("click", () => this.move(this.at + 1));
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.metaKey || event.target === this.input) return;
      event.preventDefault();
      this.input.focus();
      this.input.select();
    });
  }

  run() {
    const query = this.input.value.trim();
    const matches = query ? search(query) : [];
    this.isCut = matches.length > MOST_MATCHES;
    this.matches = matches.slice(0, MOST_MATCHES);
    byId("matches").textContent = query ? "no match" : "";
    byId("previous").disabled = byId("next").disabled = this.matches.length === 0;
    // "ticket" leads first to the field of that name, and not to session_ticket.
    this.move(Math.max(0, this.matches.findIndex((match) => match.isExact)));
  }

  move(to) {
    const count = this.matches.length;
    if (!count) return;
    this.at = (to + count) % count;
    byId("matches").textContent = `${this.at + 1} of ${count}${this.isCut ? "+" : ""}`;
    this.go(this.matches[this.at]);
  }
}
