// Applies Relay's billing and permission mode to OpenCode's config, for `step.js` and `agent.js`.

import { isAbsolute } from "node:path"
import { asConfig, intersect, rulesOf } from "./permissions.js"

// Under subscription billing, enable only the model providers that the user has a plan with.
export function keepToPlans(config, subscriptions) {
  if (!subscriptions) return
  const enabled = config.enabled_providers ?? subscriptions
  config.enabled_providers = enabled.filter((id) => subscriptions.includes(id))
  config.provider = {}
}

// Replace the config's permissions and agents with those of `step`, from `permissions.py`.
export function restrict(config, step) {
  const configs = [{ ...config, tools: {} }, ...step.project_configs] // OpenCode has read `tools`.
  const named = configs.flatMap(({ instructions = [] }) => instructions)
  config.instructions = [...step.instructions, ...named.flatMap((name) => find(name, step.folders))]
  config.experimental = { ...config.experimental, continue_loop_on_deny: step.allow_denials }

  // Each config can only take away, so a project cannot lift a rule of the user's.
  const primary = configs.find(({ default_agent: name }) => name && name !== step.agent)
  const permissionFor = (agent) => {
    const layers = configs.map((layer) => [...rulesOf(layer), ...rulesOf(layer.agent?.[agent])])
    const narrow = (rules, configured) => intersect(rules, configured, step.instead_of_asking)
    return asConfig(layers.reduce(narrow, rulesOf(step.config)))
  }
  const agents = {
    [step.agent]: { permission: permissionFor(primary?.default_agent ?? "build"), mode: "primary" },
    general: { permission: permissionFor("general") },
    explore: { permission: permissionFor("explore") },
    build: { disable: true },
    plan: { disable: true },
  }
  Object.assign(config, step.config, { permission: asConfig(rulesOf(step.config)) })
  // Last, since OpenCode goes on after an error here, but not without its default agent.
  config.agent = agents
}

// Told to ignore the project's config, OpenCode no longer looks for instructions in the project.
function find(name, folders) {
  if (isAbsolute(name) || /^(~\/|https?:\/\/)/.test(name)) return [name]
  const options = { absolute: true, dot: true }
  return [name, ...folders.flatMap((cwd) => [...new Bun.Glob(name).scanSync({ cwd, ...options })])]
}
