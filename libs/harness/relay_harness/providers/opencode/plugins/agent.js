// The plugin for OpenCode's server, in one incarnation of an agent. It applies the agent's settings
// from `agent.py`, and reports each turn to the session.

import { keepToPlans, restrict } from "./config.js"
import { agent, emit } from "./relay.js"

delete process.env.npm_config_fetch_retries // It was for OpenCode's start, not for its tools.
const TOOL_TIMEOUT_MS = 120_000 // Some of Relay's tools wait for most of a minute.

function configure(config) {
  keepToPlans(config, agent.subscriptions)
  if (agent.restrictions) restrict(config, agent.restrictions)
  if (agent.instructions) config.instructions = [...(config.instructions ?? []), agent.instructions]
  // OpenCode does not report what it pays a model for a title, so titles are turned off.
  config.agent = { ...config.agent, title: { disable: true } }
  if (agent.model) {
    config.model = agent.model
    delete config.agent[config.default_agent ?? "build"]?.model
  }
  if (agent.mcp) {
    const { name, url, variable } = agent.mcp
    const headers = { Authorization: `Bearer ${process.env[variable]}` }
    const server = { type: "remote", url, headers, oauth: false, timeout: TOOL_TIMEOUT_MS }
    config.mcp = { ...config.mcp, [name]: server }
    for (const scope of [config, ...Object.values(config.agent)]) {
      scope.permission = { ...scope.permission, [`${name}_*`]: "allow" }
    }
  }
  emit("configured")
}

const models = new Map()

function report({ type, properties: { info, part, status, sessionID, ...rest } }) {
  if (type === "message.updated" && info.role === "assistant") {
    models.set(info.id, info.modelID)
  } else if (part?.type === "step-finish") {
    emit("call", { part, model: models.get(part.messageID) })
  } else if (status?.type === "retry") {
    emit("retry", { message: status.message, next: status.next })
  } else if (type === "session.error") {
    emit("error", { sessionID, error: rest.error })
  } else if (agent.headless) {
    return // ACP tells the rest.
  } else if (part?.type === "text" && part.time?.end) {
    emit("text", { sessionID: part.sessionID, messageID: part.messageID, text: part.text })
  } else if (type === "session.status") {
    emit(status.type, { sessionID })
  } else if (type === "permission.asked") {
    emit("asked", { id: rest.id, what: `${rest.permission} ${rest.patterns.join(", ")}` })
  } else if (type === "question.asked") {
    emit("asked", { id: rest.id })
  } else if (/^(permission|question)\.(replied|rejected)$/.test(type)) {
    emit("answered", { id: rest.requestID })
  }
}

export async function Relay({ client }) {
  let main
  // ACP drops the question of a subagent, which would then wait for ever.
  async function refuseASubagent({ type, properties: { id, sessionID, permission } }) {
    if (type !== "permission.asked" || sessionID === main) return
    emit("refused", { permission })
    const path = { id: sessionID, permissionID: id }
    await client.postSessionIdPermissionsPermissionId({ path, body: { response: "reject" } })
  }
  return {
    config: async (config) => configure(config),
    event: async ({ event }) => {
      report(event)
      if (agent.headless) await refuseASubagent(event)
    },
    "chat.message": async ({ sessionID }, { parts }) => {
      main ??= sessionID
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      emit("prompt", { sessionID, text: typed.map((part) => part.text).join("\n") })
    },
    // A command must not get the server's password, nor pass for this agent if it is OpenCode.
    "shell.env": async (_, { env }) => {
      env.OPENCODE_SERVER_PASSWORD = env.OPENCODE_CONFIG_CONTENT = env.OPENCODE_TUI_CONFIG = ""
    },
  }
}
