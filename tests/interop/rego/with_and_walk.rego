package tooltrust

reads if input.action == "read"

would_read if reads with input.action as "read"

mentions_saws if {
	walk(input.arguments, [_, value])
	value == "saws"
}

decision := {"decision": "deny", "reason_code": "saws"} if mentions_saws

decision := {"decision": "allow"} if {
	not mentions_saws
	would_read
	not reads
}
