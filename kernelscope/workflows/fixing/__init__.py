"""`kernelscope fix`: open the problem, run the search, then verify and deliver the model."""
