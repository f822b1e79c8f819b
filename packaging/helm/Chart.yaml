apiVersion: v2
name: stave
description: A Kafka-compatible broker that flushes every replica before it acknowledges
type: application
version: 0.1.0
appVersion: 0.1.0
# A pod has its ordinal as a label from this version on.
kubeVersion: ">=1.28.0-0"
