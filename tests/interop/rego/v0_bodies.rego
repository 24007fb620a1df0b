package tooltrust

default decision = {"decision": "allow"}

denials[message] {
	item := input.arguments.items[_]
	item.count > 100
	message = concat(" ", ["too many", item.name])
}

denials["no shells"] { input.tool_category == "shell" }

mild(action) { action == "read" } { action == "create" }

decision = {"decision": "deny", "explanation": concat(", ", denials)} {
	count(denials) > 0
} else = {"decision": "escalate"} {
	not mild(input.action)
}
