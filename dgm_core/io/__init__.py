"""Reading and writing: text, pictures, plots, tables, model files and progress."""
