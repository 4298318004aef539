apiVersion: v2
name: relay
description: Runs teams of coding agents durably.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
