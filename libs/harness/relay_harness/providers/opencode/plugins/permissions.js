// Combines OpenCode's permission rules, for `config.js`. The last rule that matches a call decides.

const EDIT_TOOLS = ["write", "patch", "apply_patch"]

// The rules of a config, or of one agent in it, as a list of { name, pattern, action }.
export function rulesOf({ permission = {}, tools = {} } = {}) {
  const table = (rule) => Object.entries(typeof rule === "string" ? { "*": rule } : rule)
  const switched = Object.entries(tools).map(([tool, on]) => [
    EDIT_TOOLS.includes(tool) ? "edit" : tool,
    on ? "allow" : "deny",
  ])
  return [...switched, ...table(permission)].flatMap(([name, rule]) =>
    table(rule).map(([pattern, action]) => ({ name, pattern, action })),
  )
}

// Return rules that allow a call only if both `step` and `configured` do. A call that no rule of
// `configured` matches is left to `step`.
export function intersect(step, configured, insteadOfAsking) {
  const added = configured.flatMap((rule) => {
    if (rule.action === "deny") return [rule]
    const shared = step.flatMap((own) => overlap(own, rule))
    if (rule.action === "allow") return shared // An exception brings the step's own rules back.
    return shared.map((own) => (own.action === "deny" ? own : { ...own, action: insteadOfAsking }))
  })
  return [...step, ...added]
}

// The step's rule `own`, limited to the calls that `rule` matches. Two patterns can overlap in a
// way that no pattern expresses. Then the result is the one that allows less.
function overlap(own, rule) {
  const name = narrower(own.name, rule.name)
  const pattern = narrower(own.pattern, rule.pattern)
  if (name && pattern) return [{ name, pattern, action: own.action }]
  if (!name && !(own.name.includes("*") && rule.name.includes("*"))) return []
  if (rule.action === "allow") return own.action === "allow" ? [] : [own]
  return own.action === "allow" ? [{ ...rule, name: name ?? rule.name }] : []
}

function narrower(first, second) {
  if (covers(first, second)) return second
  if (covers(second, first)) return first
}

// As in OpenCode, `git *` also covers `git`.
function covers(pattern, text) {
  const literal = pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&")
  const source = literal.replaceAll("?", "[^*]").replaceAll("*", ".*").replace(/ \.\*$/, "( .*)?")
  return new RegExp(`^${source}$`, "s").test(text)
}

// The list as OpenCode's config has it, by name. A name comes after the wildcards that cover it, and
// has all the rules that match it.
export function asConfig(rules) {
  const names = [...new Set(rules.map(({ name }) => name))]
  const breadth = (name) => names.filter((other) => covers(name, other)).length
  const entries = names
    .toSorted((first, second) => breadth(second) - breadth(first))
    .map((name) => [name, patternsOf(rules.filter((rule) => covers(rule.name, name)))])
  return Object.fromEntries(entries)
}

function patternsOf(rules) {
  const actions = new Map()
  for (const { pattern, action } of rules) {
    if (pattern === "*") actions.clear()
    actions.delete(pattern)
    actions.set(pattern, action)
  }
  // Some permissions take no patterns, and the terminal interface refuses a config that gives any.
  return actions.size === 1 && actions.has("*") ? actions.get("*") : Object.fromEntries(actions)
}
