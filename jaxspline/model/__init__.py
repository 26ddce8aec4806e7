"""What a model is made of: terms, penalties, shapes and a likelihood; and the arrays that they stand for."""
