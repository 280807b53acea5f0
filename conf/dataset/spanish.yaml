name: spanish
