seed_everything: 1
model:
  mlp: [32, 32]
data:
  replay: {capacity: 10000, samples: 64}
optimizer: {class_path: Adam, init_args: {lr: 0.01}}
lr_scheduler: {class_path: CosineAnnealingLR, init_args: {T_max: 2000, interval: step}}
trainer:
  num_threads: 1
