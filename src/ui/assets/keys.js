// Keyboard shortcuts. A control names its own key in `data-key`, and a row its link in `data-row`.

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const focused = document.activeElement;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog[open]'))
    return;
  if (focused instanceof HTMLElement && focused.matches('select, input:not([type=checkbox])')) {
    if (event.key === 'Escape') {
      event.preventDefault();
      focused.blur();
    }
    return;
  }
  const row = focused?.closest('tbody tr');
  const target = find(event.key, row);
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  if (target.matches('[data-row], [type=search]')) target.focus();
  else target.click();
}

/** @param {string} key @param {Element | null | undefined} row The one that has the focus. */
function find(key, row) {
  if (key === 'j' || key === 'k') {
    const rows = [...document.querySelectorAll('[data-row]')];
    const at = rows.findIndex((link) => row?.contains(link));
    return rows[at < 0 ? 0 : at + (key === 'j' ? 1 : -1)];
  }
  if (key === 'x') return row?.querySelector('[type=checkbox]');
  const selector = `[data-key="${CSS.escape(key)}"]`;
  // A control in another row belongs to that row.
  return (
    row?.querySelector(selector) ??
    [...document.querySelectorAll(selector)].find((it) => !it.closest('tbody'))
  );
}
