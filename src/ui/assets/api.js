// Calls to the server. The token is kept by origin, so a link needs none to work in another tab.

/** @import { Session } from './types.js' */

export class ApiError extends Error {
  /** @param {number} status @param {string} message @param {[string, string]} [field] The name and value of the box at fault. */
  constructor(status, message, field) {
    super(message);
    this.status = status;
    this.field = field;
  }
}

/** @type {Session} */
export const session = { environment: '', archive: '', allow_replay: false };

/** @param {string} text The printed link, or only its token. */
export function adoptToken(text) {
  const token = /(?:^|token=)([0-9a-f]{48})$/.exec(text.trim())?.[1];
  if (token) localStorage.setItem('token', token);
  return Boolean(token);
}

/** @param {string} url @param {RequestInit} options */
async function send(url, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem('token')}` };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new ApiError(0, 'The console does not answer. Is “dlq-sink ui” still running?');
  });
  if (response.ok) return response;
  const { error, field } = await response.json().catch(brokeOff);
  throw new ApiError(response.status, error, field);
}

/** @returns {never} */
function brokeOff() {
  throw new ApiError(0, 'The console broke off its answer.');
}

/** @param {string} call @param {RequestInit} options */
async function ask(call, options) {
  return (await send(`/api/${call}`, options)).json().catch(brokeOff);
}

/** A message's body, whole or not at all. @param {string} url */
export async function getBody(url) {
  const cut = () => {
    throw new ApiError(0, 'It broke off: the store failed, or the stored body is damaged.');
  };
  const response = await send(url, {}).catch((error) =>
    error.status ? Promise.reject(error) : cut(),
  );
  return response.blob().catch(cut);
}

/**
 * @template T
 * @param {string} call
 * @param {URLSearchParams} [query]
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export function get(call, query, signal) {
  return ask(`${call}?${query ?? ''}`, { signal });
}

/**
 * @template T
 * @param {string} call
 * @param {object} body
 * @returns {Promise<T>}
 */
export function post(call, body = {}) {
  return ask(call, { method: 'POST', body: JSON.stringify(body) });
}
