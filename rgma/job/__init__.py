"""The job wrapper, process trees and batch systems. Starting a job takes the standard library alone."""
