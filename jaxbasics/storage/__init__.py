"""What users keep on disk: the model file, and the hash that guards a sweep's checkpoint.

model_file.py   `save` and `read`; read this first
learned.py      all that a fit learned, which is what a model file holds
recipe.py       a model's settings as JSON, and back, with no code in the file
container.py    the safetensors envelope, with its version and checksum
atomic.py       writing a file so that a crash cannot leave half of it
fingerprint.py  the hash by which a checkpoint knows its own sweep
"""
