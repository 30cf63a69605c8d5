const search = document.getElementById("search");
search?.addEventListener("input", () => {
  const wanted = search.value.trim().toLowerCase().replaceAll("_", "-");
  for (const row of document.querySelectorAll("#package-table tr")) {
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
  }
});
const cause = document.getElementById("cause-line");
if (cause) {
  const log = cause.closest(".scroll");
  log.scrollTop = cause.offsetTop - log.offsetTop - log.clientHeight * 0.7;
}
