"use strict";

// Only one page of rows is ever in the document, so a table of any length stays quick.
const PAGE = 50;

for (const section of document.querySelectorAll(".variables")) {
  const rows = JSON.parse(section.querySelector("script").textContent);
  const texts = rows.map((row) => row.join(" ").toLowerCase());
  const [search, shape, value] = section.querySelectorAll("input, select");
  const [previous, next] = section.querySelectorAll("button");
  let found = rows;
  let start = 0;

  const draw = () => {
    const shown = found.slice(start, start + PAGE);
    section.querySelector("tbody").replaceChildren(
      ...shown.map((row) => {
        const line = document.createElement("tr");
        line.className = row[2];
        for (const cell of row) line.insertCell().textContent = cell;
        return line;
      }),
    );
    section.querySelector("output").textContent = shown.length
      ? `${start + 1} to ${start + shown.length} of ${found.length}`
      : "nothing matches";
    previous.disabled = start === 0;
    next.disabled = start + PAGE >= found.length;
  };

  section.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    found = rows.filter(
      (row, index) =>
        (!shape.value || row[2] === shape.value) &&
        (!value.value || row[3] === value.value) &&
        words.every((word) => texts[index].includes(word)),
    );
    start = 0;
    draw();
  });
  for (const [button, step] of [[previous, -PAGE], [next, PAGE]]) {
    button.addEventListener("click", () => {
      start += step;
      draw();
    });
  }
  draw();
}

document.getElementById("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
});
