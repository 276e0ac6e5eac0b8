// Opens the annotated view of a connection in a tab of its own. The page holds the viewer once, and
// the data of each connection.

const viewer = JSON.parse(document.getElementById("viewer").textContent);

for (const button of document.querySelectorAll("button.view")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    const data = button.nextElementSibling.textContent;
    const html = viewer.replaceAll("@TITLE@", button.dataset.name).replace("@DATA@", () => data);
    const address = URL.createObjectURL(new Blob([html], { type: "text/html" }));
    window.open(`${address}#${button.dataset.place}`);
  });
}
