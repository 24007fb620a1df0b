package tooltrust

decision := {"decision": "allow", "reason_code": item.name} if some item in input.arguments.items
