// The plugin for one attempt of a prompt step. It puts the step's settings over the user's. It also
// prints, for `reader.py`, what `opencode run` does not: models, subagents, denials, retries and
// signs of life.

import { readFileSync, writeSync } from "node:fs"
import { keepToPlans, restrict } from "./config.js"

const step = JSON.parse(readFileSync(process.env.RELAY_OPENCODE_STEP, "utf8"))
delete process.env.npm_config_fetch_retries // It was for OpenCode's start, not for its tools.
const SIGN_OF_LIFE_MS = 500

// OpenCode exits without waiting for its output, which loses what a full pipe has put off.
process.stdout.write = (text, ...more) => {
  for (let rest = Buffer.from(text); rest.length; ) {
    try {
      rest = rest.subarray(writeSync(1, rest))
    } catch (error) {
      if (error.code !== "EAGAIN") throw error
      Bun.sleepSync(1)
    }
  }
  more.find((argument) => typeof argument === "function")?.()
  return true
}

let lastEmittedAt = 0
function emit(type, fields) {
  lastEmittedAt = Date.now()
  process.stdout.write(JSON.stringify({ type, ...fields }) + "\n")
}

// OpenCode announces a retry without the status or the headers that caused it.
let refusal
const plainFetch = globalThis.fetch
globalThis.fetch = Object.assign(async (resource, options) => {
  const response = await plainFetch(resource, options)
  if (options?.method === "POST" && !response.ok) {
    refusal = {
      statusCode: response.status,
      responseHeaders: Object.fromEntries(response.headers),
      responseBody: await response.clone().text(),
    }
  }
  return response
}, plainFetch)

let sessionID
const models = new Map()

function report({ type, properties: { info, part, status, ...rest } }) {
  if (type === "message.updated" && info.role === "assistant") {
    models.set(info.id, info.modelID)
  } else if (part?.type === "step-finish") {
    emit("call", { part, model: models.get(part.messageID) })
  } else if (part?.state?.status === "error") {
    emit("tool_error", { tool: part.tool, error: part.state.error })
  } else if (type === "permission.asked") {
    emit("denied", { permission: rest.permission })
  } else if (status?.type === "retry") {
    emit("retry", { error: { data: { message: status.message, ...refusal } } })
    refusal = undefined
  } else if (type === "session.error" && rest.sessionID === sessionID) {
    emit("error", { error: rest.error })
  } else if (status?.type === "idle" && rest.sessionID === sessionID) {
    emit("idle")
  } else if (type.startsWith("message.") && Date.now() - lastEmittedAt > SIGN_OF_LIFE_MS) {
    emit("alive")
  }
}

const hooks = {
  config: async (config) => {
    keepToPlans(config, step.subscriptions)
    restrict(config, step)
  },
  event: async ({ event }) => report(event),
  "chat.message": async (_, { message }) => {
    if (message.agent !== step.agent) return
    sessionID = message.sessionID
    message.system = step.system_prompt ?? undefined
    emit("session", { sessionID })
  },
}

export async function Relay({ directory }) {
  if (directory !== process.cwd()) {
    emit("elsewhere", { directory })
    await new Promise(() => {}) // Nothing may be done there. Relay ends the process.
  }
  return hooks
}
