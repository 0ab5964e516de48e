"use strict";
// Filters the requirements by result and by the words that are searched for.

const part = document.getElementById("requirements");
const search = part.querySelector("input");
const buttons = [...part.querySelectorAll("button")];
const rows = [...part.querySelectorAll("tbody tr")];
const textOf = (row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
let wantedResult = "";

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const text = textOf(row);
    const isWanted = !wantedResult || row.dataset.result === wantedResult;
    row.hidden = !isWanted || !words.every((word) => text.includes(word));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  part.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length} shown` : "";
}

search.addEventListener("input", filter);
for (const button of buttons) {
  button.addEventListener("click", () => {
    wantedResult = button.dataset.result;
    for (const other of buttons) other.setAttribute("aria-pressed", other === button);
    filter();
  });
}
