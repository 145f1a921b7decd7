seed_everything: 42
ckpt_path: null
optimizer: null
lr_scheduler: null
model:
  dropout: 0.2
  hidden: 8
  lr: 0.003
data:
  batch_size: 32
  num_workers: 0
  path: digits.csv
trainer:
  accelerator: cpu
  accumulate_grad_batches: 1
  audit: false
  audit_step: null
  benchmark: null
  check_val_every_n_epoch: 1
  default_root_dir: "."
  detect_anomaly: false
  deterministic: null
  devices: auto
  enable_checkpointing: true
  enable_model_summary: true
  enable_progress_bar: true
  fast_dev_run: 0
  find_unused_parameters: false
  gradient_clip_algorithm: norm
  gradient_clip_val: null
  handle_signals: true
  inference_mode: true
  limit_predict_batches: 1.0
  limit_test_batches: 1.0
  limit_train_batches: 10
  limit_val_batches: 1.0
  log_every_n_steps: 2
  log_gpu_memory: null
  logger: true
  max_epochs: 4
  max_steps: -1
  max_time: null
  memory_format: preserve
  min_epochs: null
  min_steps: null
  num_nodes: 1
  num_sanity_val_steps: 2
  num_threads: 1
  overfit_batches: 0
  precision: "32-true"
  profile_batches: 3
  profile_warmup: 2
  profiler: null
  rank_timeout: "00:00:30:00"
  reload_dataloaders_every_n_epochs: 0
  save_in_background: false
  strategy: auto
  sync_batchnorm: false
  use_distributed_sampler: true
  val_check_interval: 1.0
  virtual_ranks: null
  callbacks:
    - class_path: ModelCheckpoint
      init_args:
        auto_insert_metric_name: true
        dirpath: ""
        enable_version_counter: true
        every_n_epochs: null
        every_n_train_steps: null
        filename: "{epoch}-{step}"
        mode: min
        monitor: val_loss
        save_last: true
        save_on_train_epoch_end: null
        save_top_k: 1
        save_weights_only: false
        train_time_interval: null
        verbose: false
    - class_path: EMAWeightAveraging
      init_args:
        decay: 0.9
        device: null
        update_bn: false
        update_every_n_steps: 1
        update_starting_at_epoch: null
        update_starting_at_step: null
        use_buffers: true
