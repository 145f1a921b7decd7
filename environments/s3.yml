# The server that `make interop` checks s3:// against, and a second client, installed into .env/s3/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - boto3=1.43.107
  - python=3.13
  - seaweedfs=4.18
