// Shared by `agent.js` and `view.js`: the agent's settings, and the way to send the session an event.

import { spawnSync } from "node:child_process"

export const agent = JSON.parse(process.env.RELAY_OPENCODE_AGENT)

export function emit(type, fields) {
  const event = { type, ...fields }
  if (agent.headless) {
    // Sent among ACP's own messages, the event is sure to arrive before the end of the turn.
    const notification = { jsonrpc: "2.0", method: "_relay/event", params: event }
    process.stdout.write(JSON.stringify(notification) + "\n")
  } else {
    const [program, ...args] = agent.hook
    spawnSync(program, args, { input: JSON.stringify(event) })
  }
}
