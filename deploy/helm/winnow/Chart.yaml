apiVersion: v2
name: winnow
description: An inference server whose requests choose how their KV cache is evicted.
version: 0.1.0
appVersion: 0.1.0
# The preStop hook sleeps without a shell, which came with 1.30.
kubeVersion: ">=1.30.0-0"
