// Calls to the server. The token is kept by origin, so a link needs none to work in another tab.

/** @import { Session } from './types.js' */

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @type {Session} */
export const session = { environment: '', archive: '', allow_replay: false, replaying: null };

/** @param {string} text The printed link, or only its token. */
export function adoptToken(text) {
  const token = /(?:^|token=)([0-9a-f]{48})$/.exec(text.trim())?.[1];
  if (token) localStorage.setItem('token', token);
}

/** @param {string} call @param {RequestInit} options */
async function ask(call, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem('token')}` };
  const response = await fetch(`/api/${call}`, { ...options, headers }).catch(() => {
    throw new ApiError(0, 'The console does not answer. Is “dlq-sink ui” still running?');
  });
  const answer = await response.json().catch(() => {
    throw new ApiError(response.status, 'The console broke off its answer.');
  });
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return answer;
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
