// The pane that explains the chosen field, shows its whole value, and copies it.
// A page that was served over plain HTTP may not write to the clipboard, so there it only selects.

const SHOWN_CHARACTERS = 40_000; // a whole record in hex; the browser is slow to wrap much more

class About {
  constructor() {
    const texts = {
      "copy-value": () => this.message.textOf(this.node),
      "copy-field": () => hexOf(this.message.bytesOf(this.node)),
      "copy-message": () => hexOf(this.message.bytes),
    };
    for (const [id, text] of Object.entries(texts)) {
      byId(id).addEventListener("click", () => copy(text()));
    }
  }

  show({ message, node }) {
    if (node === this.node) return;
    Object.assign(this, { message, node });
    const findings = message.findings.filter((finding) => finding.node === node);
    byId("meaning").replaceChildren(...findings.map(aboutFinding), aboutField(message, node));
    const value = node === message.root ? "" : message.textOf(node, SHOWN_CHARACTERS + 1);
    byId("value").textContent = value.slice(0, SHOWN_CHARACTERS);
    byId("value-rest").hidden = value.length <= SHOWN_CHARACTERS;
    byId("copied").textContent = "";
    byId("about").scrollTop = 0;
  }
}

function aboutFinding({ level, text, rule, differing }) {
  const count = differing.length;
  const marked = count ? `${counted(count, "byte")} ${count === 1 ? "is" : "are"} wrong. ` : "";
  const words = rule ? `${marked}${rule.reference}: ${rule.summary}` : text;
  return element("p", level, words);
}

function aboutField(message, node) {
  let named = node;
  while (named && !named.name) named = named.owner;
  const name = named && named !== node ? `${named.name} ${labelOf(node)}` : labelOf(node);
  // What is read out of a certificate, or was decompressed, has no bytes of its own.
  const { owner, plain } = node;
  const isDerived = plain && owner.fields.length > 1 && `${plain}` === `${owner.plain}`;
  const size = isDerived ? "" : ` takes ${counted(message.bytesOf(node).length, "byte")}`;
  return element("p", "", element("b", "", name), `${size}. `, explain(named?.name));
}

// A page that came over plain HTTP has no clipboard. There the text is selected for the user.
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    byId("copied").textContent = "Copied";
  } catch {
    byId("value").textContent = text;
    byId("value-rest").hidden = true;
    getSelection().selectAllChildren(byId("value"));
    byId("copied").textContent = "Selected: press Ctrl+C or ⌘C";
  }
}
