package tooltrust

import rego.v1

default decision := {"decision": "allow", "reason_code": "low_risk", "criticality": "low", "risk_score": 0.1}

decision := {"decision": "deny", "reason_code": "no_prod_shell", "explanation": "Use a runbook."} if {
	input.tool_category == "shell"
	input.environment == "production"
} else := {"decision": "escalate", "reason_code": "write"} if {
	input.action_class == "write"
} else := {"decision": "audit"} if {
	input.data_class in {"restricted", "customer_pii"}
}
