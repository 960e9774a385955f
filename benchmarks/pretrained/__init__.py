"""`fix` on pretrained models of many kinds: `export` writes them, and `check` repairs and judges them."""
