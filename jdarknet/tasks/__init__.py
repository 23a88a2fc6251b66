"""What a network is for: detecting, classifying or modelling text, with the data and the score of each."""
