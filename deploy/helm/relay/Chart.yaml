apiVersion: v2
name: relay
description: Runs teams of coding agents durably.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
