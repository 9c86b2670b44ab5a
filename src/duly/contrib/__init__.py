"""This package integrates duly with other libraries. Each module imports its library, and is loaded only on demand."""
