dropout: 0.2
hidden: 8
lr: 0.003
