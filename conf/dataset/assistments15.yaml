name: assistments15
