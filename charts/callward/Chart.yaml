apiVersion: v2
name: callward
description: Decides every tool call that an AI agent makes - allow, audit, escalate or deny.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [agents, mcp, policy, security]
