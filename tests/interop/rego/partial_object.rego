package tooltrust

decision["decision"] := "deny" if input.action == "read"

decision["decision"] := "audit" if input.data_class == "restricted"

decision["reason_code"] := input.tool
