// The place and the theme, kept in the address: #message=2&field=extensions.key_share&theme=dark.
// Messages and a list's items count from 1, and NAME*2 is the second field of that name.
// `byte` is an offset in the message, and `wire` one in its sender's stream, both from 0.

function pathOf(message, node) {
  const keys = [];
  for (let field = node; field !== message.root && field !== message.top; field = field.owner) {
    if (field.key) keys.unshift(field.key); // a group has none
  }
  return keys.join(".");
}

// As much of a path as exists is followed.
function nodeAtPath(message, path) {
  const keys = path.split(".");
  let node = message.top.fields.some((field) => field.key === keys[0]) ? message.top : message.root;
  for (const key of keys) {
    const next = node.fields.find((field) => field.key === key);
    if (!next) break;
    node = next;
  }
  return node;
}

function writeAddress({ message, node, byte, isByte }, theme) {
  const parts = new URLSearchParams({ message: message.index + 1 });
  const path = pathOf(message, node);
  if (path) parts.set("field", path);
  if (isByte && byte.plain !== null) parts.set("byte", byte.plain);
  else if (isByte) parts.set("wire", byte.wire);
  if (theme) parts.set("theme", theme);
  if (location.hash !== `#${parts}`) history.replaceState(null, "", new URL(`#${parts}`, location.href));
}

// Whatever the address lacks, or names though the transcript has no such thing, is undefined.
function readAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^\d+$/.test(parts.get(name)) ? Number(parts.get(name)) : null);
  const theme = ["light", "dark"].find((name) => name === parts.get("theme"));
  if (!holds([1, data.messages.length + 1], number("message"))) return { theme };
  const message = new Message(number("message") - 1);
  const [plain, wire] = [number("byte"), number("wire")];
  let byte;
  if (holds([0, message.bytes.length], plain)) byte = message.byteAt(plain);
  else if (wire !== null && message.toPosition(wire) !== null) byte = message.byteAtWire(wire);
  const path = parts.get("field");
  const node = byte && !path ? message.nodeAt(byte) : nodeAtPath(message, path ?? "");
  return { theme, message, node, byte };
}
