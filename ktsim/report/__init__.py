"""The HTML report on one run or a sweep."""
