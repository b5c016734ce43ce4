// Where the user is. The URL holds all of it, so any view can be pasted to a colleague.

/** @typedef {Record<string, string | string[] | null>} Changes `null` takes a parameter away. */

/** @typedef {'link' | 'back' | 'stay'} Move To the top of a page, to where it was left, or nowhere. */

/** They select entries of History, and not messages. Each has a label and an example. @type {Record<string, [string, string]>} */
export const HISTORY_FILTERS = {
  acted_since: ['Done since', '24h, yesterday'],
  acted_until: ['Done before', '2026-12-31 14:05'],
  by: ['By', 'user, or user@host'],
};

/** The filters of messages in the URL. */
export function currentFilter() {
  const others = ['page', 'order', ...Object.keys(HISTORY_FILTERS)].map((name) => [name, null]);
  return changed(new URLSearchParams(location.search), Object.fromEntries(others));
}

/** @param {URLSearchParams} query @param {Changes} changes */
export function changed(query, changes) {
  const result = new URLSearchParams(query);
  for (const [name, values] of Object.entries(changes)) {
    result.delete(name);
    for (const value of [values ?? []].flat()) result.append(name, value);
  }
  return result;
}

/** @param {string} path @param {URLSearchParams} query */
export function href(path, query) {
  return query.size ? `${path}?${query}` : path;
}

/** A link to `path` that keeps the filters. @param {string} path @param {Changes} changes */
export function filtered(path, changes = {}) {
  return href(path, changed(currentFilter(), changes));
}

/** A link to one message that remembers the list. @param {string} id */
export function messageHref(id) {
  return `/messages/${encodeURIComponent(id)}${location.search}`;
}

/** @param {string} url @param {Move} move */
export function go(url, move = 'stay') {
  history.pushState(null, '', url);
  dispatchEvent(new CustomEvent('navigated', { detail: move }));
}

/** Reads the current view again. */
export function refresh() {
  dispatchEvent(new Event('stale'));
}
