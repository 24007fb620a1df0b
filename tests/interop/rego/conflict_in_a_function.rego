package tooltrust

pick(_) := "allow"

pick(action) := "audit" if action == "read"

decision := {"decision": pick(input.action)}
