package tooltrust

decision := {"decision": "allow"} if input.environment == "production"

decision := {"decision": "allow"} if input.action == "read"

decision := {"decision": "deny"} if input.tool_category == "shell"
