# One NVIDIA card for each replica, with room for 16 GiB of weights and a pool.
image:
  tag: cuda

server:
  model: Qwen/Qwen3-8B
  device: cuda
  gpuMemoryUtilization: 0.9

modelCache:
  size: 50Gi

resources:
  requests: { cpu: 4, memory: 32Gi }
  limits: { cpu: null, memory: 32Gi, nvidia.com/gpu: 1 }

# With no spare card a new pod could never start beside the old one. Swap the two if you have one.
rollingUpdate:
  maxSurge: 0
  maxUnavailable: 1

tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
