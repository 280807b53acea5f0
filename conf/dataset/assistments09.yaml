name: assistments09
