package tooltrust

decision := "allow" if input.tool == "get_stock"

decision := true if input.tool == "run_shell"

decision := {"decision": "maybe"} if input.tool == "create_order"

decision := [{"decision": "allow"}] if input.tool == "send_mail"

decision := null if input.tool == "drop_orders"
