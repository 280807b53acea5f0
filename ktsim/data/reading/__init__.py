"""One reader for logs, pre-tests and question lists, in the forms that users have them."""
