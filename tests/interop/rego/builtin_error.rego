package tooltrust

default decision := {"decision": "allow"}

decision := {"decision": "deny", "reason_code": "amount"} if to_number(input.arguments.amount) > 500
