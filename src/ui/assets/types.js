// The shapes of the server's answers, for the type checker. This file is not served.

/** @typedef {'open' | 'replayed' | 'dismissed'} State */
/** @typedef {'replay' | 'dismiss' | 'reopen'} Action */
/** @typedef {{queue?: string, exchange?: string}} Destination */
/** @typedef {'read' | 'replay' | 'dismiss'} Right */
/** @typedef {{name: string, may: Right[], queues: string[]}} Team */
/** @typedef {{environment: string, archive: string, may: Right[], name: string | null, teams: Team[]}} Session Only a shared console has a name and teams. */
/** @typedef {{changes: number, replays: string[]}} Activity */
/** @typedef {{signal: AbortSignal, fresh: boolean}} Visit One showing of one page. */

/**
 * @typedef {object} Report
 * @property {string[]} unreadable
 * @property {number} count
 * @property {number} open
 * @property {string | null} last
 * @property {{start: string, bucket_seconds: number, buckets: number}} timeline
 * @property {number[]} counts
 * @property {Record<string, {vhost: string, dlq: string, count: number, open: number, may: Right[]}>} dlqs
 * @property {[string, string]} counted The time that the counts cover.
 * @property {string} now
 * @property {number} new_count
 * @property {number} earlier_count
 * @property {number} group_count
 * @property {Group[]} groups
 * @property {{sampled: number, findings: {before: string, code: string, after: string}[]} | null} common
 */

/**
 * @typedef {object} Group
 * @property {string | null} message_type
 * @property {string | null} signature
 * @property {string | null} origin_queue
 * @property {string | null} reason
 * @property {string} cause
 * @property {boolean} new
 * @property {number} count
 * @property {number} open
 * @property {number} dismissed
 * @property {number} repeat_deaths
 * @property {string} began
 * @property {string} last
 * @property {string} sample_id
 * @property {string[]} dlqs
 * @property {number[]} counts
 */

/**
 * @typedef {object} Broker
 * @property {boolean} has_broker
 * @property {boolean} has_management
 * @property {{vhost: string, dlq: string, depth: number | null}[]} queues
 * @property {string | null} trouble
 * @property {Survey | null} survey
 * @property {string | null} no_survey
 */

/**
 * @typedef {object} Survey
 * @property {{subject: string, ok: boolean, detail: string}[]} probes
 * @property {{name: string, problem: string | null}[]} queues
 * @property {{kind: string, vhost: string, queue: string, cause: string, command: string | null}[]} findings
 * @property {{queue: string, text: string}[]} notes
 */

/**
 * @typedef {object} Hit
 * @property {string} id
 * @property {string} vhost
 * @property {string} dlq
 * @property {string | null} origin_queue
 * @property {string | null} reason
 * @property {string} died_at
 * @property {string | null} message_id
 * @property {number} size
 * @property {string} cause
 * @property {State} state
 * @property {number} copies
 * @property {boolean} [withheld] This person may not read it.
 */

/** @typedef {{total: number, page: number, page_size: number, read_at: string, hits: Hit[], unreadable: string[]}} Page */

/**
 * @typedef {object} Message
 * @property {Detail} detail
 * @property {Right[]} may
 * @property {[string, string][]} properties
 * @property {{state: State | null, copy_ids: string[], history: Event[]}} message_state
 * @property {Body | null} body
 * @property {string[]} unreadable
 */

/** @typedef {{hit: Hit, may: Right[], history: Event[], unreadable: string[]}} Outline A message that may not be read. */

/**
 * @typedef {object} Detail
 * @property {string} source
 * @property {string} id
 * @property {string} vhost
 * @property {string} dlq
 * @property {string} archived_at
 * @property {string} died_at
 * @property {number} size
 * @property {string} cause
 * @property {string | null} signature
 * @property {string | null} exception_message
 * @property {string | null} stack_trace
 * @property {string} exchange
 * @property {string} routing_key
 * @property {{name: string, type: string, value: string}[]} headers
 * @property {Hop[]} path
 * @property {string[]} caveats
 */

/**
 * @typedef {object} Hop
 * @property {string | null} exchange
 * @property {string | null} routing_key
 * @property {string | null} queue
 * @property {string} reason
 * @property {number} count
 * @property {string | null} time
 * @property {boolean} is_origin
 */

/** @typedef {'json' | 'text' | 'hex'} Format */
/** @typedef {Record<Format, string | null> & {format: Format, json_error: string | null, shown_bytes: number, whole: boolean, decoding: string | null}} Body */
/** @typedef {{act: string, kind: Action, by: string, at: string, to: Destination | null, note: string | null}} Event */

/**
 * @typedef {object} Act
 * @property {string} id
 * @property {Action | 'erase'} kind
 * @property {boolean} copy
 * @property {number} came_back
 * @property {{signature: string | null, cause: string, messages: number}[]} came_back_as
 * @property {string} by
 * @property {boolean} verified
 * @property {string} at
 * @property {string} status
 * @property {string} selection
 * @property {string | null} note
 * @property {number} planned
 * @property {number} done
 * @property {number} failed
 * @property {{reason: string, why: string, messages: number, tried: boolean, owed: boolean}[]} not_sent
 * @property {string | null} stopped
 * @property {string | null} ended_at
 * @property {[Destination, number][]} destinations
 */

/** @typedef {{total: number, acts: Act[], unreadable: string[]}} Journal */
/** @typedef {{to_queue?: string | null, again?: boolean, rate?: number | null, canary?: number | null, canary_wait?: number | null, note?: string | null, continues?: string[], planned_at?: string | null}} Choices */
/** @typedef {Choices & {filter: string}} ReplayRequest */
/** @typedef {{reason: string, cause: string, mend: string, owed: boolean, messages: number, named: {id: string, message_id: string | null}[]}} NotSent */
/** @typedef {{to: Destination, messages: number, bytes: number, depth: {messages: number, consumers: number | null} | null, warning: string | null}} Route */
/** @typedef {{matched: number, messages: number, routes: Route[], changes: Record<string, number>,  skipped: NotSent[], repeated_ids: {count: number}, warning: string | null, unreadable: string[]}} ReplayPlan */
/** @typedef {{act: string | null, matched: number, messages: number, by_dlq: Record<string, number>, unchanged: Record<string, number>, foreign: number, held_back: NotSent[], warning: string | null, unreadable: string[]}} Dismissal */
/** @typedef {{ticket?: string, replay?: ReplayPlan, refusals?: (string | null)[], dismissal?: Dismissal}} Plan */
/** @typedef {{verdict: string, causes: {cause: string, sent: number, came_back: number, stopped: string | null}[]}} Canary */
/** @typedef {{act: string | null, complete: boolean, canary: Canary | null, sent: number, remaining: number, seconds: number, cancelled: boolean, stopped: string | null, failed: NotSent[], skipped: NotSent[], unreadable: string[]}} Summary */
/** @typedef {{progress: {planned: number, sent: number, failed: number, waiting: string | null, cancelled: boolean}, by: string, teams: string[], may_cancel: boolean, request: ReplayRequest | null, summary: Summary | null, failure: string | null}} Job */

export {};
