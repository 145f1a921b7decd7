seed_everything: 1
model: {path: heat.pt2, loss: mse_loss}
optimizer: {class_path: Adam, init_args: {lr: 0.01}}
lr_scheduler: {class_path: CosineAnnealingLR, init_args: {T_max: 20, interval: step}}
trainer: {num_threads: 1, log_every_n_steps: 2}
