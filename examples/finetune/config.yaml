model:
  name: sentence-transformers/all-MiniLM-L6-v2
  layers: 1
  lora_rank: 4
data:
  rows: 512
  length: 12
train:
  steps: 60
  batch_size: 8
  learning_rate: 0.01
  save_every: 10
  checkpoint: adapter.pt
  # Rank 1 kills itself here, once.
  kill_at_step: null

hydra:
  output_subdir: null
  run:
    dir: .
